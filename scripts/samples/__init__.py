"""The trainings behind the runs in `sample_data`."""

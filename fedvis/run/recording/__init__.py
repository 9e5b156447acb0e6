"""`Recorder`, and the checks on what a training job hands to it."""

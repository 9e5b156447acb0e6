"""A model and weights in, scores or activations out.

`runs` and `scoring` join a run to its `model`, whose `graph` has passed `vetting`. A `session` sends batches
to the `runner`, a process of its own, in which `serving` hands them to the `runtime`.
"""

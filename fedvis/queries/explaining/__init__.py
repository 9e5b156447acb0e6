"""Why a model gives its scores: what-if, attributions and network views."""

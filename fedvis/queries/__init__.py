"""A run and a question in, a frozen result out."""

"""Fitting the audit's judge, and measuring the audit on federations that it was not fitted to."""

"""Training and comparing several methods on one data set."""

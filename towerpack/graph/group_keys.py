"""The groups of TensorFlow's collectives. Instance keys count within a group, so each user numbers its own."""

SUMS_OVER_TOWERS = 1
SUMS_OVER_RANKS = 2
MESSAGES = 1000
#: Plus the number of towers in a rank, since a group keeps its size for as long as the process's server lives.
GRADIENTS = 1001

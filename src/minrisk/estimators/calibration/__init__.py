"""What is set from scores on rows that a fit did not see: intervals and thresholds."""

"""Changes of chart, and a loss and a metric in any chart."""

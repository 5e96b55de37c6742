"""`berth sizer`: reading the cluster and the forecasts, and writing what the core decides."""

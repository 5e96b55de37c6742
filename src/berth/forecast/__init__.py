"""Forecasts of one series: a point and calibrated quantiles for each step."""

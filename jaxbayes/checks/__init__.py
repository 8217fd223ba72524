"""Tests of fit, correlation, model comparison, prior sensitivity and coverage."""

"""Learners, cross-fitting, blending and calibration."""

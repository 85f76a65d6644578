"""Rows on the device, and their kernel values."""

"""The problems and their outer loop. Knows neither scikit-learn nor CuPy."""

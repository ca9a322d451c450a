"""Importances, their tests and corrections: arrays in, arrays out."""

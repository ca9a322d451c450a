"""Sums over pairs of stimuli, and all that follows from them.

Arrays in, arrays out. ``doc/mathematics.rst`` derives the formulas. A pair has the
*terms* z = (1, Δ_1², ..., Δ_F², then any products Δ_f Δ_g) and the *target* t.
"""

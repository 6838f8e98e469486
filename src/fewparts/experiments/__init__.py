"""Repeat the experiments of Nowak and Jurie's paper on any dataset of crops."""

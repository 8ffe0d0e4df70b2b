"""Evaluation of several systems on the same pairs, and the selection of one."""

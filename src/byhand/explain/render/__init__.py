"""The forms in which a record is shown. Each lays out the same steps and formulas."""

"""The distribution of each test's statistic when its null hypothesis holds.

A null distribution depends only on the sample sizes, which are static. So it is tabulated once, on
the host and in float64, and every route reads the same table: p-values cost almost nothing each,
and hold in float32 and on an accelerator.
"""

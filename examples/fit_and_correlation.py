"""Which test sees a heavy tail, and which correlation survives an outlier?"""

import numpy as np
import numpyro.distributions as dist
from scipy import stats

import jaxbayes as jb

rng = np.random.default_rng(0)

# 1,000 sets of 100 residuals that should be normal, but have the tails of Student's t.
residuals = rng.standard_t(3, size=(100, 1000))
ks = jb.checks.kolmogorov_smirnov(residuals, dist.Normal(0, 1))
ad = jb.checks.anderson_darling(residuals, dist.Normal(0, 1))
by_ks, by_ad = np.mean(ks.pvalue < 0.05), np.mean(ad.pvalue < 0.05)
print(f"Rejected at 5%: {by_ks:.0%} by Kolmogorov-Smirnov, {by_ad:.0%} by Anderson-Darling")
assert by_ks < 0.2 and by_ad > 0.65
np.testing.assert_allclose(ks.pvalue[0], stats.kstest(residuals[:, 0], "norm").pvalue, rtol=1e-4)

# A tight relation, and then the same with one wild point.
x = np.linspace(0, 1, 50)
y = x + rng.normal(0, 0.1, 50)
spoilt = np.where(x == 0, 20.0, y)
for name, values in [("Clean", y), ("One outlier", spoilt)]:
    pearson, spearman = jb.checks.pearson(x, values), jb.checks.spearman(x, values)
    print(f"{name}: Pearson {pearson.statistic:.3f}, Spearman {spearman.statistic:.3f}")
    assert np.isclose(pearson.statistic, stats.pearsonr(x, values).statistic)
    assert np.isclose(spearman.statistic, stats.spearmanr(x, values).statistic)
assert pearson.statistic < 0 and spearman.statistic > 0.8

ranks = jb.checks.rank([5.2, 2.1, 1.0, -1.1, 4.3])
print("Ranks:", ranks)
assert list(ranks) == [5, 3, 2, 1, 4]

"""The maths of pSAN (Zhu et al., arXiv 2312.05043) on plain arrays."""

"""Random effects, integrated out of the likelihood by Laplace's method or by adaptive quadrature."""

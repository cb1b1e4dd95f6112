"""The one exact Gaussian process under every model, made of GPy's parts, with its fitting and its posterior."""

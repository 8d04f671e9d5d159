"""A PyTorchJob that the stock HPA resizes while its load rises and falls."""

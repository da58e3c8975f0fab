"""The models that the Riemannian neural SDE is compared with."""

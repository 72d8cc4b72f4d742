"""Write a first config from one traced run."""

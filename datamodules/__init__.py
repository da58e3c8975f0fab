"""LightningDataModules: synthetic targets, named sets and users' own tables."""

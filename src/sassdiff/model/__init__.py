"""The records that all layers share: results, the configuration, options, errors, names and built units."""

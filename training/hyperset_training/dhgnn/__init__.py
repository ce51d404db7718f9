"""Node classification: DHGNN as published, and the default ensemble that builds on it."""

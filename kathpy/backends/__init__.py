"""Back ends: the lowerings that targets share, and one package for each instruction set."""

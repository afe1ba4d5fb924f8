"""What is decided before any code is made: the layout of every tile, and how each access and dot is spread."""

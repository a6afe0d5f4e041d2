"""How long each op takes on each type of device."""

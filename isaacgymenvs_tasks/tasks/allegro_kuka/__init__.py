"""One or two KUKA arms with Allegro hands lift a box from a table and bring it to a goal."""

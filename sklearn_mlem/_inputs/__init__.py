"""Tables, responses and layers, each made into one type at the door, or refused."""

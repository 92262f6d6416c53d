"""Networks. Each takes its recurrent state as an argument, and `Network.step` is what is exported."""

"""The parts of the study `escape`. Each computes and analyses one kind of evidence."""

"""What is tested of a subject, and its look-alikes: alternatives, peers and decoys."""

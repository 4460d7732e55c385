"""A file for each command. Its public function checks the options, and calls the steps."""

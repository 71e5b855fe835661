"""From strings to words, and from words to weighted terms."""

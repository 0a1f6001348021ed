"""The release, and the settings contract that it reads."""

VERSION = "0.1.0"
CONTRACT = "3.6.0"

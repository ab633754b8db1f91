"""Projects other than the detector. Each folder holds the files to copy over the template's."""

"""All that the files of earlier releases need in order to open. Nothing else knows their ways."""

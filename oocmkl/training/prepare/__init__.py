"""From what the user gave to a checked, surveyed problem. Every training method starts here."""

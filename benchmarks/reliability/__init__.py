"""Small failure probabilities, side by side with FORM plus importance sampling and with AK-MCS."""

"""`sparelane bank-files`: an operator's daily round with the bank."""

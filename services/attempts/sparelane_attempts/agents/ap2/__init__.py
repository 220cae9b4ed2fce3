"""AP2 v0.2: signed Payment Mandates as the authority for a proposal."""

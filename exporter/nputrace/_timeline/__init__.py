"""From records to traces. Only this package invents start times."""

"""Turn tracks into line crossings, zone visits, movements and speeds, by class and interval."""

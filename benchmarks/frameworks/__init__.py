"""How often an agent repeats a write: alone, with DBOS, and with Agent-Reach. Also what each costs."""

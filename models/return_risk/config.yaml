kind: return_risk

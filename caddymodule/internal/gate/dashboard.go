package gate

func (v *Visit) dashboardEndpoint() answerer { return nil }

package childrentest

// AddKind lets [Scenario.Locate] find a kind that one package's tests install. Call it before [Main].
func AddKind(apiVersion, kind string) { apiVersions[kind] = apiVersion }

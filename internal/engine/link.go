package engine

// These let the root package build a service's Middleware on its own engine,
// without a constructor in that package's public API. Each package sets its own
// when it is loaded, to a func(*Engine, Settings) (*Middleware, error).
var (
	NewECS        any
	NewS3         any
	NewAPIGateway any
)

// Link calls one of those constructors.
func Link[Middleware, Settings any](constructor any, e *Engine, s Settings) (*Middleware, error) {
	return constructor.(func(*Engine, Settings) (*Middleware, error))(e, s)
}

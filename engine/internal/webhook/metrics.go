package webhook

import (
	"errors"
	"time"

	"github.com/prometheus/client_golang/prometheus"
)

type metrics struct {
	requests *prometheus.CounterVec
	duration *prometheus.HistogramVec
}

func newMetrics(registry prometheus.Registerer, certificates certificateSource) (metrics, error) {
	m := metrics{
		requests: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "watchwright_admission_requests_total",
			Help: "Admission requests, by webhook and result: allowed, denied, bad_request, timeout or error.",
		}, []string{"webhook", "result"}),
		duration: prometheus.NewHistogramVec(prometheus.HistogramOpts{
			Name: "watchwright_admission_duration_seconds",
			Help: "Time taken to answer an admission request.",
		}, []string{"webhook"}),
	}
	expiry := prometheus.NewGaugeFunc(prometheus.GaugeOpts{
		Name: "watchwright_admission_certificate_expiry_timestamp_seconds",
		Help: "When the serving certificate expires, in Unix time. 0 while there is none.",
	}, func() float64 {
		cert, err := certificates.Certificate()
		if err != nil {
			return 0
		}
		return float64(cert.Leaf.NotAfter.Unix())
	})
	return m, errors.Join(registry.Register(m.requests), registry.Register(m.duration), registry.Register(expiry))
}

func (m metrics) observe(webhook, result string, start time.Time) {
	m.requests.WithLabelValues(webhook, result).Inc()
	m.duration.WithLabelValues(webhook).Observe(time.Since(start).Seconds())
}

func (m metrics) forget(webhook string) {
	m.requests.DeletePartialMatch(prometheus.Labels{"webhook": webhook})
	m.duration.DeleteLabelValues(webhook)
}
